"""Whether a plan uses the columnar operators: only where its input repays loading DuckDB."""

from collections.abc import Sequence

from adryad.errors import UsageError
from adryad.operators.columnar import is_installed
from adryad.query.dag import walk
from adryad.query.physical.kernels import ReadPieces
from adryad.query.physical.plan import Held, Physical, kernel_of
from adryad.settings import Settings

LEAST_RECORDS = 1_000_000
LEAST_MEMORY = 512 << 20  # For each worker: the libraries alone take a quarter of this.


def applies(plans: Sequence[Physical], settings: Settings) -> bool:
    if any(isinstance(each, Held) and each.columns for each in walk(plans)):
        return True
    if settings.columnar is False or not settings.optimize:
        return False
    read = sum(x.properties.records for x in walk(plans) if isinstance(kernel_of(x), ReadPieces))
    pays = read >= LEAST_RECORDS and settings.memory_per_worker >= LEAST_MEMORY and not settings.debug
    if not (pays or settings.columnar):
        return False
    if settings.columnar and not is_installed():
        raise UsageError("`columnar` needs DuckDB, pyarrow and NumPy: install adryad's extra [sql]")
    return is_installed()
