"""The typed classes that serve what sentence-transformers and transformers have saved.

Package pretrained reads the folder at a push. It gives each class its findings as the parameter `settings`, and
declares the same signature as the class's hints. PyTorch is imported only for weights that need it.
"""

import os

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
