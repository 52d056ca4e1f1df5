"""The stacks of matrix products on which matmul is measured."""

from typing import NamedTuple

from clconv.core.element_types import dtype_named
from clconv.core.layout import Layout
from clconv.ops.matmul.problem import MatmulProblem


class Product(NamedTuple):
    name: str
    stack: int
    m: int
    k: int
    n: int
    #: As BLAS has them, for the left and the right operand: N if its rows are contiguous, T if its columns are.
    transposes: str

    def __str__(self):
        return f"{self.stack}x{self.m}x{self.k}x{self.n} {self.transposes}"

    def problem(self, dtype, precision="highest"):
        shapes = (self.m, self.k), (self.k, self.n), (self.m, self.n)
        left, right, output = (
            Layout.dense((self.stack, *shape), dtype_named(dtype), (0, 2, 1) if way == "T" else None)
            for shape, way in zip(shapes, f"{self.transposes}N", strict=True)
        )
        return MatmulProblem(left, right, output, allows_tf32=precision == "high")


PRODUCTS = (
    Product("ViT's scores", 384, 197, 64, 197, "NT"),
    Product("ViT's values", 384, 197, 197, 64, "NN"),
    Product("Whisper's scores", 6, 1500, 64, 1500, "NT"),
    Product("Whisper's values", 6, 1500, 1500, 64, "NN"),
    Product("Swin's scores", 6144, 49, 32, 49, "NT"),
    Product("Swin's values", 6144, 49, 49, 32, "NN"),
    Product("large", 1, 4096, 4096, 4096, "NN"),
    Product("square", 8, 1024, 1024, 1024, "NT"),
    Product("square", 8, 1024, 1024, 1024, "TN"),
    Product("square", 64, 256, 256, 256, "TT"),
    Product("one small product", 1, 512, 512, 512, "NN"),
    Product("correlation volume", 2, 2304, 256, 2304, "TN"),
    Product("Gram matrix", 4, 64, 65536, 64, "NT"),
    Product("channel attention", 8, 256, 4096, 256, "TN"),
    Product("masks from prototypes", 8, 100, 32, 25600, "NN"),
    Product("one row", 96, 1, 1024, 64, "NN"),
    Product("few columns", 4, 8192, 512, 8, "NN"),
    Product("tiny matrices", 32768, 4, 4, 4, "NN"),
)
