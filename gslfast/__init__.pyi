from . import softmax as softmax
from .analysis.bootstrap import bootstrap as bootstrap
from .analysis.choose_k import choose_k as choose_k
from .analysis.compare import compare as compare
from .analysis.permutation import permutation_test as permutation_test
from .common.errors import InputError as InputError
from .common.errors import InputWarning as InputWarning
from .fitting import assess as assess
from .fitting import fit as fit
from .fitting import fit_many as fit_many
from .fitting import interaction_rank as interaction_rank
from .fitting import pmi_rank as pmi_rank
from .fitting.layers import fit_layers as fit_layers
from .pipeline.load import load_fit as load_fit
from .pipeline.load import load_fits as load_fits
from .pipeline.project import snakefile as snakefile
from .result.fit import Fit as Fit
from .result.layered import LayeredFit as LayeredFit
from .tables.covariates import read_covariates as read_covariates
from .tables.read import read_table as read_table
from .tables.table import Table as Table

__version__: str
