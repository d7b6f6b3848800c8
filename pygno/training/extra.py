"""The packages of the extra ``train``, which are imported only when they are needed."""

import importlib.util


def require(*packages: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise ModuleNotFoundError(
            f"this needs {' and '.join(missing)}. Run pip install 'pygno[train]'.", name=missing[0]
        )
