"""What the classes of physical kernels promise, which a type checker cannot see."""

import inspect

import pytest

from adryad.query.physical import kernels
from adryad.query.physical.plan import Kernel, Source

KERNELS = [
    each
    for each in vars(kernels).values()
    if isinstance(each, type) and issubclass(each, Kernel) and each.run is not Kernel.run
]


@pytest.mark.parametrize("cls", KERNELS, ids=lambda cls: cls.__name__)
def test_a_kernel_has_the_arguments_that_its_function_takes(cls):
    kernel = cls(**dict.fromkeys(cls.__struct_fields__))
    given = kernel.arguments | ({"item": None} if isinstance(kernel, Source) else {})
    assert inspect.signature(kernel.run).bind("inputs", **given).kwargs == given
