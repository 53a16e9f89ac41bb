"""From a case to records. A sample goes one way: made, run, compared with what was expected, explained, recorded.

run         plans a case's checks
parts       a case as one backend sees it
captured    the tensors that a function reaches without being given them
cache       the samples, truths and programs that its checks share
outputs     the dtypes of its outputs, and which have no gradient
selection   which probes a route gets
probing     takes one check through its probes; `errors` and `registration` are those that judge no values
batching    puts a sample into a batch, for the vmap route
trial       runs one sample and has it judged; `form`, `values`, `repeat` and `strength` each look at the results
devices     tells whether an error has left an accelerator unusable
recording   turns verdicts into a record
"""

from optest.engine.cache import Cache
from optest.engine.run import run

__all__ = ["Cache", "run"]
