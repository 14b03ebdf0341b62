"""The column names in common use, with case, spaces and punctuation taken out."""

import re

PAIRS = (
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "question", "text", "sent", "s", "q")),
    *((f"{stem}a", f"{stem}b") for stem in ("sentence", "question", "text")),
    ("premise", "hypothesis"),
    ("1string", "2string"),
    ("question", "sentence"),
    ("question", "passage"),
)
# In each list of tiers, a name in an earlier tier wins; two names in one tier are ambiguous.
TEXTS = (("text", "sentence", "reviewtext"), ("review", "tweet", "comment", "commenttext", "utterance"))
LABELS = (
    ("label", "labels", "goldlabel"),
    (
        *("target", "class", "classindex", "category", "sentiment", "polarity", "intent", "topic"),
        *("isduplicate", "quality", "similarity", "relatednessscore", "score", "rating", "stars", "overall"),
    ),
)
IDS = ("id", "pairid", "reviewid", "guid", "uid", "idx", "index")
# A label column of many different whole numbers holds classes or scores, going by these names.
CLASS_LIKE = {"label", "labels", "goldlabel", "class", "classindex", "category", "intent", "topic"}
SCORE_LIKE = {"similarity", "relatednessscore", "score", "rating"}
TEXT_NAMES = {name for group in (*PAIRS, *TEXTS) for name in group}
KNOWN = {*TEXT_NAMES, *(name for tier in LABELS for name in tier), *IDS, "title", "description"}


def plain(name: str) -> str:
    """Reduce a column's name to lower-case letters and digits.

    Example:
        >>> plain("Gold_Label")
        'goldlabel'
    """
    return re.sub(r"[\W_]", "", name.casefold())
