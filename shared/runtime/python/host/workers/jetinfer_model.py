"""Lets a Python that the model starts, such as a worker of multiprocessing or joblib, import the model's files.

Workers inherit sys.path, which ends with this folder. They get here when a pickle names a module
of the package jetinfer_model, or when multiprocessing runs this file as their __main__.
"""

import os
import sys

_script, _model, *_taken = os.environ["PYTHON_JETINFER_MODEL"].split("\n")
_inherited = sys.path[:]
# As in the parent, standard modules are imported before the model's files of the same names can be found.
sys.path[:] = [os.path.dirname(os.path.dirname(__file__))]
sys.path += [entry for entry in _inherited if entry not in ("", os.path.dirname(_script))]
from jetinfer_host.importing import resume  # noqa: E402

for _name in _taken:
    __import__(_name)
sys.path[:] = _inherited
__getattr__ = resume(_script, _model).main_attribute
