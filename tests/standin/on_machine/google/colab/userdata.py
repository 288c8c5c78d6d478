import time

import standin_account
from google.colab.errors import Error
from IPython import get_ipython


class NotebookAccessError(Error):
    pass


class SecretNotFoundError(Error):
    pass


class TimeoutException(Error):
    pass


def get(key):
    if not isinstance(key, str) or key.split() != [key]:
        raise ValueError("A secret's name is one word.")
    get_ipython().kernel  # noqa: B018 (In a child process this raises, as it does on Colab.)
    secret = standin_account.read("secrets").get(key)
    if secret is None:
        raise SecretNotFoundError(f"There is no secret {key}.")
    if secret["seconds"] is None:  # Colab gives up after ten seconds; a test needn't wait.
        raise TimeoutException(f"Nobody answered the request for {key}.")
    time.sleep(secret["seconds"])
    if not secret["access"]:
        raise NotebookAccessError(f"This notebook may not read {key}.")
    return bytes.fromhex(secret["hex"]).decode()
