"""Output records, and what a model is shown of them."""

from colab_mcp.tools.render.budget import fit_outputs
from colab_mcp.tools.render.outputs import clean
from tests.harness import printed


def bundle(data):
    return {"output_type": "display_data", "data": data}


def page(html, plain="<IPython.core.display.HTML object>"):
    return bundle({"text/html": html, "text/plain": plain})


def seen(*records, room=10_000):
    return printed({"outputs": fit_outputs(clean(records), room, "id")})
