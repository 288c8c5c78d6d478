import standin_account


def unassign():
    (standin_account.MACHINE / "released").touch()
