from .gaussian import Gaussian as Gaussian
from .network import HybridPredictiveNet as HybridPredictiveNet
from .network import Rollout as Rollout
from .objective import Objective as Objective
from .prednet import PredNet as PredNet
