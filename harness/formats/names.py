"""Tell from a number's name whether the number measures quality, and on which split."""

import re
from functools import lru_cache


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


EPOCH_CLOCKS = frozenset({"epoch"})
"""A clock is a number that says how far training has come: an epoch or a step."""
STEP_CLOCKS = frozenset(
    {"step", "global_step", "iteration", "iter", "episode", "round", "timesteps", "num_timesteps"}
    | {"total_timesteps", "num_updates", "_step", "training_iteration"}
)
SPLITS = {
    **dict.fromkeys(("train", "training", "trn", "tr", "learn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating", "dev", "heldout"), "dev"),
    **dict.fromkeys(("eval", "evaluate", "evaluation", "evaluating", "holdout", "vali"), "dev"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}
"""The split that each word stands for."""
LOSS = re.compile(r"\w*loss(es)?|nll|xent|cost")
QUALITY = re.compile(
    r"(acc|accu|accuracy|prec|precision|recall|top|hits?|hr|ndcg|mrr|map|ap|rouge|bleu|f)\d*"
    r"|rouge\w+|\w*loss(es)?|nll|xent|cost|fscore|fmeasure|auc|auroc|auprc|aucpr|roc|mcc|kappa|matthews"
    r"|m?err(or)?|r?msl?e|mae|s?mape|r2|l[12]|pearsonr?|spearmanr?|corr|correlation|m?iou|dice|psnr|ssim|lpips"
    r"|meteor|cider|chrf|sacrebleu|em|exact|[wcte]er|ppl|perplexity|bp[bcd]|fid|ece|brier|elbo|likelihood"
    r"|rewards?|rew|returns?|score|success|win|sensitivity|specificity|[ul]as|nmi|ari"
)
"""Matches one word that names a known kind of quality metric."""
NOT_QUALITY = word_set(
    """weight weights scale scaler threshold thresh thres thr coef coeff coefficient lambda lam alpha beta gamma
    freq frequency interval every time patience type fn func function num n count size steps iters std stdev sd
    var variance norm factor decay clip target margin gain grad gradient code status smoothing delta tol tolerance
    penalty p k length len window mixed matmul amp limit idx index id dim nms"""
)
"""Words that make `loss_scale` a setting and `reward_std` a spread."""
LOSS_OF_QUALITY = word_set("drop gap decrease degradation forgetting deficit")
"""Words that may turn a metric's direction round, as in `accuracy_drop`."""
BARE_SCORE = word_set("score mean avg average best max final last total overall cv")
"""The words of names such as `mean_score`, for which higher is better.

With any further word, as in `energy_score`, lower may be better.
"""
ABOUT_THE_RUN = word_set(
    """time times runtime sec secs second seconds s ms min minutes hours elapsed eta took dur duration timestamp
    date remaining sps fps ips wps ups speed throughput flos flops gflops macs samples sample examples rows tokens
    params parameters tensors size sizes num n nb number count total length len lr rate dropout decay momentum
    layers layer heads dim width depth hidden units channels classes features vocab batch batches bs bsz seed
    memory mem gb mb gpu gpus cpu cuda device rank port pid version workers threads epoch epochs step steps iter
    iters iteration iterations episodes mode modules norm gnorm alpha beta gamma eps epsilon patience warmup fold
    folds id index idx line code estimators scale ratio frac fraction split interval period every freq"""
)
"""Words in the names of speeds, sizes and settings."""


@lru_cache(maxsize=2**14)
def words(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words.

    Example:
        >>> words("valAcc"), words("val/acc")
        (('val', 'acc'), ('val', 'acc'))
    """
    parted = re.sub(r"(?<=[a-z]{2})(?=[A-Z][A-Za-z])", " ", name)
    return tuple(re.findall(r"[^\W_]+", parted.lower()))


def split_of(name: str) -> str:
    """The split that a word of the name stands for: `train`, `dev`, `test`, or empty if no word does.

    Example:
        >>> split_of("val_loss"), split_of("eval_train_acc"), split_of("loss")
        ('dev', 'train', '')
    """
    split_words = [word for word in words(name) if word in SPLITS]
    if not split_words:
        return ""
    # In `train/val_loss` the first word is only a heading, and `eval_train_acc` is measured on the training set.
    specific = [word for word in split_words if not word.startswith("eval")]
    return SPLITS[(specific or split_words)[-1]]


def without_split(name: str) -> str:
    """Remove the split from the start or the end of a name: `test_acc`, `Test/acc` and `acc_test` give `acc`."""
    any_split = "|".join(SPLITS)
    for pattern in (rf"^({any_split})[\W_]+", rf"[\W_]+({any_split})$"):
        rest = re.sub(pattern, "", name, flags=re.IGNORECASE)
        if rest != name:
            return rest or name
    return name


@lru_cache(maxsize=2**14)
def stem(name: str) -> tuple[str, ...]:
    """The words that a metric's names on all splits share: `val_accuracy` and `test/acc` give `("acc",)`."""
    shortened = ("acc" if word == "accuracy" else word for word in words(name))
    kept = tuple(word for word in shortened if word not in SPLITS)
    if kept[-1:] == ("epoch",) and split_of(name):
        return kept[:-1]  # Lightning adds this word to a metric's mean over an epoch.
    return kept


@lru_cache(maxsize=2**14)
def is_quality(name: str) -> bool:
    """Whether a name is of a known kind of quality metric, such as an accuracy, a loss or a reward."""
    own = words(name)
    return any(map(QUALITY.fullmatch, own)) and NOT_QUALITY.isdisjoint(own)


def is_plainly_a_gain(name: str) -> bool:
    """Whether a metric's name leaves no doubt that higher is better, as `accuracy` does and `accuracy_drop` does not.

    The caller must already have ruled out the names for which lower is better, such as `loss`.
    """
    own = words(name)
    if not is_quality(name) or not LOSS_OF_QUALITY.isdisjoint(own):
        return False
    if BARE_SCORE.issuperset(stem(name)):
        return True
    return any(QUALITY.fullmatch(word) for word in own if word not in ("score", "cost", "l1", "l2"))


def is_loss(name: str) -> bool:
    return any(map(LOSS.fullmatch, words(name)))


def is_about_the_run(name: str) -> bool:
    """Whether a name is that of a speed, a size or a setting."""
    if is_quality(name):
        return False
    own = stem(name)
    return not ABOUT_THE_RUN.isdisjoint(own) or any(map(QUALITY.fullmatch, own))
