import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.data.examples import make_examples
from harness.trainers.bert.model.resolve import resolve_encoder
from harness.trainers.bert.model.source import tokenizer_path
from harness.trainers.bert.tokens import load_tokenizer, read_tokens, tokenise, write_tokens


def micro_tokenizer(folder):
    return load_tokenizer(tokenizer_path(resolve_encoder("micro:", folder), folder))


def test_pairs_are_composed_and_cut_as_the_tokenizers_library_would(tmp_path):
    ours, theirs = micro_tokenizer(tmp_path), micro_tokenizer(tmp_path)
    text = st.text("ab .", min_size=1, max_size=30)

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.lists(st.tuples(text, text), min_size=1, max_size=4), st.integers(8, 30))
    def check(pairs, max_length):
        examples = make_examples(
            list(map(str, range(len(pairs)))), list(zip(*pairs, strict=True)), [0.0] * len(pairs)
        )
        split = tokenise(examples, ours)
        sequences = split.sequences(np.arange(len(pairs)), max_length, apart=False)
        theirs.enable_truncation(max_length)
        expected = theirs.encode_batch(pairs)
        assert sequences.tokens.tolist() == [token for item in expected for token in item.ids]
        assert sequences.types.tolist() == [kind for item in expected for kind in item.type_ids]
        assert split.truncated(max_length, apart=False) == sum(
            len(ours.encode(*pair)) > max_length for pair in pairs
        )

    check()


def test_a_special_token_in_a_text_is_text(tmp_path):
    tokenizer = micro_tokenizer(tmp_path)
    split = tokenise(make_examples(["1"], [["a [SEP] b"]], [0.0]), tokenizer)
    assert tokenizer.token_to_id("[SEP]") not in split.tokens[0]


def test_the_cache_round_trips_and_repeated_texts_are_found(tmp_path):
    examples = make_examples(["1", "2"], [["a b", "c"], ["c", "a b"]], [0.0, 1.0])
    write_tokens(tmp_path / "tokens", tokenise(examples, micro_tokenizer(tmp_path)))
    sequences = read_tokens(tmp_path / "tokens").sequences(np.arange(2), 16, apart=True)
    distinct, place = sequences.distinct()
    assert (len(distinct), place.tolist()) == (2, [0, 1, 1, 0])
    assert distinct.take(place).tokens.tolist() == sequences.tokens.tolist()
