from .divergence import CressieRead as CressieRead
from .divergence import Divergence as Divergence
from .divergence import Mixture as Mixture
from .errors import ConvergenceError as ConvergenceError
from .errors import InfeasibleError as InfeasibleError
from .errors import InputError as InputError
from .errors import MissingExtraError as MissingExtraError
from .errors import NetrecoverError as NetrecoverError
from .inverse.recover import recover as recover
from .inverse.recovery import Recovery as Recovery
from .routing.network import adjacency as adjacency
from .routing.route import route as route
from .routing.routing import Routing as Routing
from .summary import Summary as Summary

__version__: str
