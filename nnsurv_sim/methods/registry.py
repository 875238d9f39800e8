"""Registry of the methods, keyed by their names in design files."""

from nnsurv_sim.core.settings import Registry
from nnsurv_sim.methods.base import MethodFactory

METHODS: Registry[MethodFactory] = Registry(
    "nnsurv_sim.methods",
    true_model="true_model:TrueModel",
    cox="linear.cox:Cox",
    cox_interactions="linear.cox:CoxInteractions",
    cox_lasso="linear.lasso:CoxLasso",
    fine_gray="linear.fine_gray:FineGray",
    cox_splines="splines.model:CoxSplines",
    splines_laa="splines.model:SplinesLaa",
    splines_bj="splines.model:SplinesBj",
    mlp_fs="mlp.model:MlpFs",
    mlp_laa="mlp.model:MlpLaa",
    mlp_bj="mlp.model:MlpBj",
    rbf_fs="rbf.model:RbfFs",
    rbf_laa="rbf.model:RbfLaa",
    rbf_bj="rbf.model:RbfBj",
    forest="trees.forest:Forest",
    boosting="trees.boosting:Boosting",
    lifelines="adapters.lifelines:LifelinesFitter",
    sksurv="adapters.sksurv:SksurvEstimator",
    python="adapters.plugin:Plugin",
    r="adapters.r:RFile",
)
