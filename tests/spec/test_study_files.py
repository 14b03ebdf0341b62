import json

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import schema
from harness.errors import InputError
from harness.spec.document import parse, plain, read_document
from harness.spec.overrides import differences, lookup, override, parse_assignments
from harness.spec.profiles import load_profile
from harness.spec.study import find_studies, load_study_file
from harness.trainers.bert.scaling import Scaler
from harness.trainers.bert.trainer import BertTrainer

BASE = """\
recipe:
  optimizer: {lr: 1e-5}
  tasks:
    sst: {dataset: sst}
    sts: {dataset: sts}
  stages:
    first: {tasks: [sst]}
    joint: {epochs: 2, pcgrad: true}
"""
seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments):
        path = tmp_path / "study.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study_file(path, parse_assignments(list(assignments)))

    return load


def test_numbers_are_numbers_and_names_stay_text(load):
    study = load(
        BASE
        + "arms: {on: {}, off: {stages.joint.pcgrad: off}, no: , 1e-5: {}, true: {}, 007: {}}\nbaseline: no"
    )
    assert list(study.arms) == ["on", "off", "no", "1e-5", "true", "007"]
    assert study.baseline == "no"
    assert study.arms["on"].recipe.optimizer.lr == 0.00001
    assert study.arms["off"].recipe.stages["joint"].pcgrad is False


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("sedes: 3", r"study.yaml:9: sedes: unknown key. Did you mean 'seeds'\?"),
        ("seeds: 1\nseeds: 2", r"study.yaml:10: 'seeds' is repeated \(first at .*:9\)"),
        ("seeds: 0", r"study.yaml:9: seeds: must be greater than 0"),
        ("seeds: [1, 1]", "listed twice"),
        (
            "arms:\n  a: {optimizer.lrr: 1}",
            r"study.yaml:10: optimizer.lrr: unknown key. Did you mean 'lr'\? \(in 'a'\)",
        ),
        ("arms:\n  a: {optimizer.lr: fast}", r"study.yaml:10: optimizer.lr: must be a valid number.*'fast'"),
        ("arms:\n  a: {optimizer.lr: .nan}", "optimizer.lr: must be a"),
        ("arms:\n  a: {batch_size: true}", "batch_size: expected a number"),
        ("arms:\n  a: {stages.jiont.epochs: 1}", r"study.yaml:10: .*Did you mean 'joint'\?"),
        (
            "arms:\n  a: {stages.joint.tasks: [sts, sst5]}",
            r"yaml:10: .*no task 'sst5' here. Did you mean 'sst'\?",
        ),
        ("arms:\n  a: {stages.joint.schedule: sequential}", "PCGrad needs all tasks in one step"),
        ("arms:\n  a: {stages.first.passes: {sst: 2}}", "counts steps"),
        ("arms:\n  a: {tasks.new: {train: absent.csv}}", r"study.yaml:10: tasks.new.train: there is no file"),
        ("arms:\n  a: {versus: b}", "no other arm named 'b'"),
        ("arms:\n  a: {}\n  e: {ensemble: [a, a]}", "distinct"),
        ("arms:\n  a: 3", r"study.yaml:10: arms.a: expected 'key: value' settings"),
        ("arms: [a, b]", r"study.yaml:9: arms: expected 'key: value' settings"),
        ("baseline: best", r"study.yaml:9: baseline: no arm is named 'best'"),
        (
            "search: {trials: 3, space: {optimizer.lr: {low: 0, high: 1}}}",
            "optimizer.lr: must be greater than 0",
        ),
        ("search: {trials: 3, space: {batch_size: {low: 9, high: 1}}}", "'low' is above 'high'"),
        ("search: {trials: 3, space: {batch_size: {low: 1, hihg: 3}}}", "high"),
        ("search: {space: {batch_size: [8]}}", "search.trials: this key is required"),
        ("leave_one_out: [stages.second]", "does not set 'stages.second'"),
        ("title: !!python/object/apply:os.getcwd []", "tags are not supported"),
        ("title: [unclosed", "not valid YAML"),
        ("arms:\n\ta: {}", "Indent with spaces"),
        ("---\nseeds: 2", "a second document"),
        ("title: " + "[" * 100 + "]" * 100, "nested more than 50 levels"),
        (
            "a: &0 [x, x]\n" + "".join(f"k{n}: &{n + 1} [*{n}, *{n}, *{n}]\n" for n in range(30)),
            "aliases are expanded",
        ),
        ("a: &a [*a]", "no finished anchor"),
        ("# " + "x" * 1_000_000, "at most 1,000,000 bytes"),
        ("search: {trials: 1000000, space: {batch_size: [8]}}", "less than or equal to 100000"),
        ("grid: {" + ", ".join(f"k{n}: [1, 2, 3]" for n in range(30)) + "}", "the limit is 5,000"),
        ("seeds: 90000\narms: {a: , b: }", "180,000 trials"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_place(load, addition, message):
    with pytest.raises(InputError, match=message):
        load(BASE + addition)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n{text}...\n".encode(),
        lambda text: json.dumps(plain(parse(text, "", None))).encode(),
        lambda text: text.replace("1e-5", "'0.00001'").encode(),
    ],
)
def test_a_study_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved(BASE)).arms["default"].recipe == load(BASE).arms["default"].recipe


def test_paths_are_relative_to_the_file_that_names_them_and_errors_point_there(load, tmp_path):
    (tmp_path / "shared").mkdir()
    for name in ("shared/train.csv", "dev.csv"):
        (tmp_path / name).touch()
    (tmp_path / "shared/base.yaml").write_text("batch_size: 4\ntasks: {mine: {train: train.csv}}\n")
    study = "recipe: {extends: shared/base.yaml, tasks.mine.dev: dev.csv}"
    task = load(study).arms["default"].recipe.tasks["mine"]
    assert (task.train, task.dev) == (str(tmp_path / "shared/train.csv"), str(tmp_path / "dev.csv"))
    (tmp_path / "shared/base.yaml").write_text("tasks: {mine: {train: train.csv}}\nbatch_size: -4\n")
    with pytest.raises(InputError, match=r"base.yaml:2: batch_size"):
        load(study)
    (tmp_path / "shared/base.yaml").write_text("extends: ../study.yaml")
    with pytest.raises(InputError, match="without end"):
        load(study)


def test_set_changes_the_study_or_the_recipe_and_an_arm_still_wins(load):
    text = BASE + "arms: {a: {}, b: {optimizer.lr: 3e-5}}\nsearch: {trials: 9, space: {batch_size: [8]}}"
    study = load(
        text,
        "optimizer.lr=2e-5",
        "search.trials=2",
        "search.space.optimizer.lr=[1e-4]",
        "arms.a.dropout.head=0",
    )
    assert [arm.recipe.optimizer.lr for arm in study.arms.values()] == [2e-5, 3e-5]
    assert study.file.search.trials == 2
    assert list(study.space) == ["batch_size", "optimizer.lr"]
    assert study.arms["a"].recipe.dropout.head == 0
    assert "encoder" in load(text, "encoder=x/y").assigned - study.assigned
    with pytest.raises(InputError, match=r"--set batch_sise: batch_sise: unknown key"):
        load(text, "batch_sise=2")
    with pytest.raises(InputError, match="write key=value"):
        load(text, "batch_size")


def test_a_grid_crosses_values_and_named_levels(load):
    study = load(
        BASE + "grid:\n  optimizer.lr: [1e-5, 2e-5]\n  pairs: {cross: , cosine: {tasks.sts.encoding: cosine}}"
    )
    assert {
        name: (arm.recipe.optimizer.lr, arm.recipe.tasks["sts"].encoding) for name, arm in study.arms.items()
    } == {
        f"lr={lr}, pairs={encoding}": (lr, encoding)
        for lr in (1e-5, 2e-5)
        for encoding in ("cross", "cosine")
    }
    assert study.arms["lr=2e-05, pairs=cosine"].factors == {"optimizer.lr": 2e-5, "pairs": "cosine"}


def test_leave_one_out_drops_each_component_in_turn(load):
    whole, no_stage, no_pcgrad = load(
        BASE + "leave_one_out: [stages.first, stages.joint.pcgrad]"
    ).arms.values()
    assert no_stage.factors == whole.factors | {"stages.first": False} != whole.factors
    assert (whole.name, no_stage.name) == ("all", "without stages.first")
    assert list(BertTrainer.recipe_rules.changes(whole, no_stage)) == ["stages.first"]
    assert BertTrainer.recipe_rules.changes(whole, no_pcgrad) == {"stages.joint.pcgrad": (True, False)}


def test_a_stage_inherits_key_by_key_and_keeps_its_place(load):
    text = (
        BASE
        + "  dropout: 0.3\n"
        + "arms: {a: {dropout.head: 0.2, stages.first: {optimizer: {name: sgd}, dropout: {encoder: 0}}}}"
    )
    first, joint = load(text).arms["a"].recipe.active_stages().values()
    assert (first.optimizer.name, first.optimizer.lr, first.dropout.encoder, first.dropout.head) == (
        "sgd",
        1e-5,
        0,
        0.2,
    )
    assert (joint.optimizer.name, joint.dropout.encoder) == ("adamw", 0.3)


def test_a_profile_leaves_what_the_arms_compare(load):
    def scaled(arms):
        recipes = [arm.recipe for arm in load(BASE + f"arms: {arms}").arms.values()]
        return [Scaler(load_profile("quick"), recipes).scale(recipe) for recipe in recipes]

    assert [recipe.stages["joint"].optimizer.lr for recipe in scaled("{a: , b: {optimizer.lr: 3e-5}}")] == [
        1e-4,
        3e-4,
    ]
    own = scaled("{a: {encoder: x/a}, b: {encoder: x/b}}")
    assert [(recipe.encoder, recipe.stages["joint"].optimizer.lr) for recipe in own] == [
        ("x/a", 1e-5),
        ("x/b", 1e-5),
    ]
    sizes = scaled("{a: {tasks.sst.limit.train: 4000}, b: {tasks.sst.limit.train: 8000}}")
    cap = load_profile("quick").rows["sst"]["train"]
    assert [recipe.tasks["sst"].limit.train for recipe in sizes] == [cap / 2, cap]


names = st.sampled_from("abc")
values = st.recursive(
    st.integers(0, 3), lambda inner: st.dictionaries(names, inner, min_size=1), max_leaves=6
)


@seeded
@given(st.dictionaries(names, values), st.lists(names, min_size=1, max_size=3), st.integers(4, 9))
def test_an_override_sets_its_key_and_touches_nothing_else(document, path, value):
    before, dotted = json.dumps(document), ".".join(path)
    changed = override(document, {dotted: value})
    (difference,) = differences(document, changed)
    assert lookup(changed, dotted) == value
    assert dotted.startswith(difference)
    assert json.dumps(document) == before
    assert override(changed, {dotted: value}) == changed


@seeded
@given(
    st.recursive(
        st.booleans() | st.integers(-999, 999) | st.floats(allow_nan=False, allow_infinity=False), st.lists
    )
)
def test_set_reads_values_as_json_writes_them(value):
    assert parse_assignments([f"key={json.dumps(value)}"]) == {"key": value}


def test_no_damage_to_a_study_file_gives_a_traceback(load):
    text = (
        BASE
        + "arms: {a: {dropout: 0.2}, b: {versus: a}}\n"
        + "search: {trials: 2, space: {batch_size: [8]}}\ngrid: {smart.weight: [1]}\n"
    )
    whole = yaml.safe_load(text)

    def places(value, path=()):
        yield path
        for key, item in value.items() if isinstance(value, dict) else ():
            yield from places(item, (*path, key))

    def put(value, path, new):
        return value | {path[0]: put(value[path[0]], path[1:], new)} if path else new

    refused = 0
    for path in places(whole):
        for junk in (None, 3, "x", [], [None], {}, {"x": None}, {"x": [1]}, True):
            try:
                load(json.dumps(put(whole, path, junk)))
            except InputError:
                refused += 1
    assert refused > 100


def test_the_schema_and_the_key_reference_are_current():
    assert {path: path.read_text() for path in schema.generated()} == schema.generated(), "run: make docs"


def test_the_schema_accepts_the_shipped_studies_and_spots_a_misspelling():
    validator = jsonschema.Draft202012Validator(schema.study_schema())
    for path in find_studies(["ablations", "search", "examples"]):
        validator.validate(plain(read_document(path)))
    assert validator.is_valid({"recipe": {"optimizer": {"lr": 1e-5}}})
    assert not validator.is_valid({"recipe": {"optimiser": {"lr": 1e-5}}})
