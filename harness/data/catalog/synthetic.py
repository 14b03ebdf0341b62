"""A synthetic twin of each catalog data set, made from templates, for runs that have no real data.

In the pair tasks the label depends only on how the two texts relate, so an encoder that reads them
together has the advantage that it has on the real data.
"""

import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from random import Random

from harness.data.examples import Examples, make_examples, overlap_key
from harness.streams import stream_seed

DEFAULT_ROWS = {"train": 2000, "dev": 400}
NOISE = 0.12
"""The share of examples whose texts are written for a class next to their label."""
SCORE_NOISE = 0.4
"""The standard deviation of the noise on similarity scores."""
# A text's hash decides which split may hold it, so no two splits overlap, in one data set or across them.
SPLIT_OF_HASH = ("train", "train", "dev", "test")


def _words(text: str) -> list[str]:
    return text.split()


OPINIONS = (
    _words("awful terrible horrible dreadful disgusting worthless unbearable pathetic"),
    _words("dull weak slow bland disappointing messy boring clumsy"),
    _words("average ordinary okay plain typical standard routine moderate"),
    _words("good nice pleasant solid enjoyable charming decent fun"),
    _words("wonderful brilliant superb amazing magnificent outstanding perfect fantastic"),
)
FILM = _words("film movie story plot script cast acting ending music dialogue comedy drama")
MEAL = _words("food service pizza coffee menu staff soup salad dinner lunch bread dessert")
DISC = _words("disc series episode picture sound season box edition show video collection cover")
OPENINGS = (
    "",
    "i think ",
    "to me ",
    "overall , ",
    "in the end ",
    "honestly , ",
    "my friend said ",
    "this time ",
)
REVIEWS = (
    "the {0} is {2} and the {1} is {3} .",
    "the {0} was {2} , with {3} {1} .",
    "{2} {0} and {3} {1} .",
    "we found the {0} {2} and the {1} {3} .",
)
# A scene takes one word from each slot: a person, a verb, an adjective, an object and a place.
SLOTS = (
    _words("man woman boy girl teacher doctor farmer student soldier driver nurse singer"),
    _words("buy sell paint clean carry find build hide open move repair draw"),
    _words("red blue green small large heavy wooden broken yellow black cheap round"),
    _words("table bicycle boat chair window camera piano basket clock phone door lamp"),
    _words("park kitchen garden city school market village office forest station hotel museum"),
)
QUESTIONS = (
    "how can a {0} {1} a {2} {3} in the {4} ?",
    "why would a {0} {1} a {2} {3} in the {4} ?",
    "can a {0} {1} a {2} {3} in the {4} ?",
    "in the {4} , should a {0} {1} a {2} {3} ?",
)
STATEMENTS = (
    "a {0} will {1} a {2} {3} in the {4} .",
    "the {0} wants to {1} the {2} {3} in the {4} .",
    "in the {4} , a {0} can {1} a {2} {3} .",
)
Texts = tuple[str, ...]


def _scene(random: Random) -> list[str]:
    return [random.choice(words) for words in SLOTS]


def _changed(random: Random, scene: list[str], changes: int) -> list[str]:
    """Copy a scene, replacing the word in as many randomly chosen slots as `changes` says."""
    other = list(scene)
    for slot in random.sample(range(len(SLOTS)), changes):
        other[slot] = random.choice([word for word in SLOTS[slot] if word != scene[slot]])
    return other


def _review(topics: list[str], levels: tuple[int, ...], random: Random, label: int) -> Texts:
    """Write a review of two topics. `levels[label]` is the row of `OPINIONS` that the opinions come from."""
    words = (*random.sample(topics, 2), *random.sample(OPINIONS[levels[label]], 2))
    return (random.choice(OPENINGS) + random.choice(REVIEWS).format(*words),)


def _questions(random: Random, label: int) -> Texts:
    """Write two questions: on one scene for label 1, and on clearly different scenes for label 0."""
    scene = _scene(random)
    other = scene if label else _changed(random, scene, random.randint(3, 5))
    return random.choice(QUESTIONS).format(*scene), random.choice(QUESTIONS).format(*other)


def _statements(random: Random, shared: int) -> Texts:
    """Write two statements whose scenes have the same word in `shared` of the five slots."""
    scene = _scene(random)
    other = _changed(random, scene, len(SLOTS) - shared)
    return random.choice(STATEMENTS).format(*scene), random.choice(STATEMENTS).format(*other)


def _inference(random: Random, label: int) -> Texts:
    """Write a premise and a hypothesis, for entailment (label 0), neutral (1) or contradiction (2)."""
    scene = _scene(random)
    # The same scene follows, another scene is left open, and the same scene denied is a contradiction.
    claim = _changed(random, scene, len(SLOTS)) if label == 1 else scene
    denied = label == 2 or (label == 1 and random.random() < 0.5)
    quantifier = "no" if denied else "some"
    person, verb, adjective, thing, _ = claim
    hypothesis = f"{quantifier} {person} can {verb} a {adjective} {thing} ."
    return random.choice(STATEMENTS).format(*scene), hypothesis


FIVE = (0, 1, 2, 3, 4)
# For each data set: how many levels the label has, and the function that writes the texts for a level.
WRITERS: dict[str, tuple[int, Callable[[Random, int], Texts]]] = {
    "sst": (5, partial(_review, FILM, FIVE)),
    "cfimdb": (2, partial(_review, FILM, (0, 4))),
    "yelp": (5, partial(_review, MEAL, FIVE)),
    "amazon": (5, partial(_review, DISC, FIVE)),
    "qqp": (2, _questions),
    "nli": (3, _inference),
    "sts": (6, _statements),
    "sick": (6, _statements),
}


def generate(name: str, sizes: Mapping[str, int]) -> dict[str, Examples]:
    """Generate the train, dev and test splits of a data set's twin. The same arguments give the same examples.

    Args:
        name: The data set's name in the catalog.
        sizes: How many rows to generate, by split. The default for test is the size of dev.
    """
    rows = {**DEFAULT_ROWS, **sizes}
    rows.setdefault("test", rows["dev"])
    return {split: _split(name, split, rows[split]) for split in ("train", "dev", "test")}


@lru_cache(maxsize=64)
def _split(name: str, split: str, size: int) -> Examples:
    levels, write = WRITERS[name]
    random = Random(stream_seed("synthetic", name, split))
    rows: list[Texts] = []
    labels: list[float] = []
    while len(rows) < size:
        # Each round deals every level once, so that even four rows hold different labels.
        for level in random.sample(range(levels), levels)[: size - len(rows)]:
            label: float = level
            text_level = level
            if write is _statements:
                label = round(min(5.0, max(0.0, random.gauss(level, SCORE_NOISE))), 2)
            elif random.random() < NOISE:
                neighbours = [other for other in (level - 1, level + 1) if 0 <= other < levels]
                text_level = random.choice(neighbours)
            texts = write(random, text_level)
            while _allowed_split(texts) != split:
                texts = write(random, text_level)
            rows.append(texts)
            labels.append(label)
    ids = [f"synthetic-{split}-{number + 1}" for number in range(size)]
    return make_examples(ids, list(zip(*rows, strict=True)), labels)


def _allowed_split(texts: Texts) -> str:
    """Return the only split that may hold an example with these texts."""
    checksum = zlib.crc32(b" ".join(overlap_key(texts)))
    return SPLIT_OF_HASH[checksum % len(SPLIT_OF_HASH)]
