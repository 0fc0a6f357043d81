from .divergence import CressieRead as CressieRead
from .divergence import Divergence as Divergence
from .divergence import Mixture as Mixture
from .errors import ConvergenceError as ConvergenceError
from .errors import InfeasibleError as InfeasibleError
from .errors import InputError as InputError
from .errors import MissingExtraError as MissingExtraError
from .errors import NetrecoverError as NetrecoverError
from .formats.flows import read_counts as read_counts
from .formats.flows import read_demand as read_demand
from .formats.flows import write_demand as write_demand
from .formats.geojson import write_geojson as write_geojson
from .formats.networks import read_network as read_network
from .formats.networks import read_routing as read_routing
from .formats.networks import write_network as write_network
from .formats.output import write_table as write_table
from .formats.tables import read_table as read_table
from .inverse.recover import recover as recover
from .inverse.recovery import Recovery as Recovery
from .routing.network import adjacency as adjacency
from .routing.route import route as route
from .routing.routing import Routing as Routing
from .summary import Summary as Summary
from .updating.dirichlet import Dirichlet as Dirichlet
from .updating.discrete import Discrete as Discrete

__version__: str
