"""Keep the values of secret variables out of all that is stored or shown."""

import re

SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEY)(_ID)?$",
    re.IGNORECASE,
)


def is_secret_name(name: str) -> bool:
    """Whether an environment variable is named like a secret.

    Example:
        >>> [is_secret_name(name) for name in ("HF_TOKEN", "WANDB_API_KEY", "MAX_TOKENS", "SORT_KEY")]
        [True, True, False, False]
    """
    return bool(SECRET_NAME.search(name))
