"""Registry entry of the true model, which is scored alongside the fitted methods."""

from nnsurv_sim.methods.base import MethodFactory, MethodOptions, Traits


class TrueModelOptions(MethodOptions):
    use_latent: bool = False
    """Condition on the latent covariates too, which makes it an oracle that no method can match."""


class TrueModel(MethodFactory[TrueModelOptions]):
    """The data-generating model's risk and curves: the reference for every other method."""

    Options = TrueModelOptions

    @classmethod
    def get_traits(cls, options: TrueModelOptions) -> Traits:
        return Traits("truth", knows_causes=True, supports_entry=True)
