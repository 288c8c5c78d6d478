import http.client
import os

from google.colab import errors, output


def unassign():
    """Asks the machine's own service, and returns as any function does."""
    if not (address := os.environ.get("TBE_RUNTIME_ADDR")):
        raise errors.RuntimeManagementError("This machine has no service to ask.")
    service = http.client.HTTPConnection(address)
    service.request("POST", "/unassign")
    with service.getresponse() as response:
        if response.status != http.HTTPStatus.OK:
            raise errors.RuntimeManagementError("The service refused to release the machine.")
    output.eval_js("google.colab.kernel.disconnect();", ignore_result=True)
