"""The typed classes that serve what sentence-transformers and transformers have saved.

Package pretrained reads the folder at a push. It gives each class its findings as the parameter `settings`, and
declares the same signature as the class's hints. PyTorch is imported only for weights that need it.
"""

import os

# PyTorch's threads otherwise spin while they wait, which doubles the time of a run where other models share the cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
