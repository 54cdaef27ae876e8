"""The config models of spectral globalization."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from predseg.config_model import ConfigModel


class GlobalizeParams(ConfigModel):
    """The parameters of `globalize`, and of the section `globalize` in `params.yaml`.

    Parameters
    ----------
    quantile : float in [0, 1), default 0.3
        This quantile of an image's log-odds is subtracted from them to give the graph weights.
    quantile_per_offset : bool, default False
        Whether to compute the quantile separately for each neighbour offset.
    floor : positive float, default 0.01
        The minimum graph weight, which keeps the graph connected.
    laplacian : {"generalised", "symmetric", "unnormalised"}, default "generalised"
        The eigenproblem, for weights W and degrees D: (D − W) v = λ D v,
        D^−½ (D − W) D^−½ v = λ v, or (D − W) v = λ v.
    eigenvectors : int in [1, 256], default 16
        The number of eigenvectors, excluding the trivial one with λ = 0.
    eigenvalue_power : float in [0, 2], default 0.5
        Each eigenvector is weighted by `λ ** -eigenvalue_power`.
    unit_range : bool, default True
        Whether to divide each eigenvector by its range, max − min, before it is weighted.
    sigma : float in [0.5, 20], default 1.0
        The standard deviation of the Gaussian derivative filters, in image pixels.
    orientations : int in [2, 64], default 8
        The number of filter orientations.
    suppress : bool, default True
        Whether to apply non-maximum suppression.
    normals : {"ridge", "filter"}, default "ridge"
        The direction of non-maximum suppression. "ridge" estimates it from the second derivatives
        of the edge strength, and also attenuates the image border. "filter" uses the orientation
        with the strongest response.
    """

    quantile: Annotated[float, Field(ge=0, lt=1)] = 0.3
    quantile_per_offset: bool = False
    floor: PositiveFloat = 0.01
    laplacian: Literal["generalised", "symmetric", "unnormalised"] = "generalised"
    eigenvectors: Annotated[int, Field(ge=1, le=256)] = 16
    eigenvalue_power: Annotated[float, Field(ge=0, le=2)] = 0.5
    unit_range: bool = True
    sigma: Annotated[float, Field(ge=0.5, le=20)] = 1.0
    orientations: Annotated[int, Field(ge=2, le=64)] = 8
    suppress: bool = True
    normals: Literal["ridge", "filter"] = "ridge"


class MultiscaleParams(ConfigModel):
    """The parameters of `compute_multiscale_edges`."""

    scales: Annotated[list[Annotated[float, Field(ge=0.1, le=4)]], Field(min_length=1)]
    texture_precision: NonNegativeFloat  # of the texture feature; 0 omits it
    hierarchy_power: NonNegativeFloat  # of the reweighting by the region hierarchy; 0 omits it
