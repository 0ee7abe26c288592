# Built from csrc/python, which gives the functions' arguments.
from typing import Any

compiler: str
cpu: Any
cuda: Any
