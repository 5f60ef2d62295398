from . import cvep as cvep
from . import deap as deap
from . import muse as muse
from . import people as people
from .deap.dataset import DEAP as DEAP
from .simulated import simulate_masks as simulate_masks
from .simulated import simulate_videos as simulate_videos
from .simulated import simulate_viewer as simulate_viewer
