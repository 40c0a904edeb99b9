"""Finite volumes on a line of nodes, with half cells at the walls.

Quantities at nodes are `[nodes, 1]` and those at the faces between them `[nodes - 1, 1]`; one that
is the same everywhere may be smaller. Several lines lie end to end, with no flux between them.
"""

import tensorflow as tf

from tfhybrid.equations import dual
from tfhybrid.equations.dual import Dual


class Grid:
    """The geometry of rising positions `[lines, nodes]`. A short line repeats its last one.

    Attributes:
        x, volume: At nodes. Padding has no volume.
        per_spacing, per_volume: Reciprocals, at the faces and at the nodes.
        walls: Masks of the left and of the right walls' nodes.
    """

    def __init__(self, positions: tf.Tensor) -> None:
        spacing = positions[:, 1:] - positions[:, :-1]
        behind, ahead = (
            tf.reshape(tf.pad(spacing, [[0, 0], padding]), [-1, 1]) for padding in ([1, 0], [0, 1])
        )
        self.x, self.volume = tf.reshape(positions, [-1, 1]), (behind + ahead) / 2
        self.walls = (ahead > 0) & (behind <= 0), (behind > 0) & (ahead <= 0)
        self._joined = ahead[:-1] > 0
        self.per_spacing = Dual(tf.math.reciprocal_no_nan(ahead[:-1]))
        self.per_volume = Dual(tf.math.reciprocal_no_nan(self.volume))
        # Of the face ahead in a node's gradient: the nearer face counts for more.
        share = tf.math.divide_no_nan(behind, behind + ahead)
        self._share = Dual(tf.where(self.walls[0] | self.walls[1], 1 - share, share))

    def gradient(self, nodal: Dual) -> Dual:
        """Return the gradient at the faces."""
        return (beside(nodal, 1) - beside(nodal, 0)) * self.per_spacing

    def nodal_gradient(self, nodal: Dual) -> Dual:
        """Return the gradient at the nodes, which is one-sided at the walls."""
        behind, ahead = self._around(self.gradient(nodal))
        return behind + self._share * (ahead - behind)

    def divergence(self, faces: Dual) -> Dual:
        """Return the derivative of a quantity at the faces that is zero at the walls."""
        behind, ahead = self._around(faces)
        return (ahead - behind) * self.per_volume

    def _around(self, faces: Dual) -> tuple[Dual, Dual]:
        faces = dual.where(self._joined, faces, faces.constant(0))
        padded = faces.mapped(lambda part: tf.pad(part, [[1, 1], [0, 0]]))
        return beside(padded, 0), beside(padded, 1)


def end_to_end(values: tf.Tensor, like: tf.Tensor) -> Dual:
    """Broadcast some values to `like` `[lines, nodes, channels]`, and join the lines."""
    return Dual(tf.reshape(values + tf.zeros_like(like), [-1, like.shape[-1]]))


def beside(nodal: Dual, side: int) -> Dual:
    """Return the values at each face's left node (0) or its right one (1)."""

    def cut(part: tf.Tensor) -> tf.Tensor:
        if part.shape.rank < 2 or part.shape[0] == 1:
            return part
        return part[1:] if side else part[:-1]

    return nodal.mapped(cut)


def mean(left: Dual, right: Dual) -> Dual:
    return (left + right) * left.constant(0.5)
