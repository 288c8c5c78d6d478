from IPython import get_ipython


def eval_js(script, ignore_result=False, timeout_sec=None):
    """It adds nothing to the cell's outputs. The stand-in has no page that could run it."""
    get_ipython().kernel  # noqa: B018 (In a child process this raises, as it does on Colab.)
