"""Your own model or problem builds on these names. Importing this imports TensorFlow."""

from .layers.basic import Dense, Norm
from .layers.mode import Mode
from .layers.model import labels_of
from .task.problem import DefaultProblem
from .task.pruning import ConcreteProblem
from .task.seq2seq.models.pointer_generator import PointerGenerator
from .task.seq2seq.models.transformer import Transformer

__all__ = ["ConcreteProblem", "DefaultProblem", "Dense", "Mode", "Norm", "PointerGenerator", "Transformer", "labels_of"]
