"""The publications that the description cites, by author–year citation."""

REFERENCES = {
    "Antolini et al. 2005": (
        "Antolini L, Boracchi P, Biganzoli E (2005). A time-dependent discrimination index for "
        "survival data. Statistics in Medicine 24:3927–3944."
    ),
    "Austin et al. 2020": (
        "Austin PC, Harrell FE, van Klaveren D (2020). Graphical calibration curves and the "
        "integrated calibration index (ICI) for survival models. Statistics in Medicine "
        "39:2714–2742."
    ),
    "Breslow 1974": (
        "Breslow N (1974). Covariance analysis of censored survival data. Biometrics 30:89–99."
    ),
    "Buckley and James 1979": (
        "Buckley J, James I (1979). Linear regression with censored data. Biometrika 66:429–436."
    ),
    "Cox 1972": (
        "Cox DR (1972). Regression models and life-tables. Journal of the Royal Statistical "
        "Society B 34:187–220."
    ),
    "Efron 1977": (
        "Efron B (1977). The efficiency of Cox's likelihood function for censored data. Journal "
        "of the American Statistical Association 72:557–565."
    ),
    "Faraggi and Simon 1995": (
        "Faraggi D, Simon R (1995). A neural network model for survival data. Statistics in "
        "Medicine 14:73–82."
    ),
    "Fine and Gray 1999": (
        "Fine JP, Gray RJ (1999). A proportional hazards model for the subdistribution of a "
        "competing risk. Journal of the American Statistical Association 94:496–509."
    ),
    "Friedman 2001": (
        "Friedman JH (2001). Greedy function approximation: a gradient boosting machine. Annals "
        "of Statistics 29:1189–1232."
    ),
    "Geurts et al. 2006": (
        "Geurts P, Ernst D, Wehenkel L (2006). Extremely randomized trees. Machine Learning "
        "63:3–42."
    ),
    "Graf et al. 1999": (
        "Graf E, Schmoor C, Sauerbrei W, Schumacher M (1999). Assessment and comparison of "
        "prognostic classification schemes for survival data. Statistics in Medicine "
        "18:2529–2545."
    ),
    "Hall 1992": (
        "Hall P (1992). On the removal of skewness by transformation. Journal of the Royal "
        "Statistical Society B 54:221–228."
    ),
    "Harrell et al. 1982": (
        "Harrell FE, Califf RM, Pryor DB, Lee KL, Rosati RA (1982). Evaluating the yield of "
        "medical tests. JAMA 247:2543–2546."
    ),
    "Kattan and Gerds 2018": (
        "Kattan MW, Gerds TA (2018). The index of prediction accuracy: an intuitive measure "
        "useful for evaluating risk prediction models. Diagnostic and Prognostic Research 2:7."
    ),
    "Liestøl et al. 1994": (
        "Liestøl K, Andersen PK, Andersen U (1994). Survival analysis and neural nets. Statistics"
        " in Medicine 13:1189–1200."
    ),
    "MacKay 1992": ("MacKay DJC (1992). Bayesian interpolation. Neural Computation 4:415–447."),
    "Moody and Darken 1989": (
        "Moody J, Darken CJ (1989). Fast learning in networks of locally-tuned processing units. "
        "Neural Computation 1:281–294."
    ),
    "Morris et al. 2019": (
        "Morris TP, White IR, Crowther MJ (2019). Using simulation studies to evaluate "
        "statistical methods. Statistics in Medicine 38:2074–2102."
    ),
    "Nadeau and Bengio 2003": (
        "Nadeau C, Bengio Y (2003). Inference for the generalization error. Machine Learning "
        "52:239–281."
    ),
    "Rubin 1987": (
        "Rubin DB (1987). Multiple Imputation for Nonresponse in Surveys. New York: Wiley."
    ),
    "Tibshirani 1997": (
        "Tibshirani R (1997). The lasso method for variable selection in the Cox model. "
        "Statistics in Medicine 16:385–395."
    ),
    "Uno et al. 2007": (
        "Uno H, Cai T, Tian L, Wei LJ (2007). Evaluating prediction rules for t-year survivors "
        "with censored regression models. Journal of the American Statistical Association "
        "102:527–537."
    ),
    "Uno et al. 2011": (
        "Uno H, Cai T, Pencina MJ, D'Agostino RB, Wei LJ (2011). On the C-statistics for "
        "evaluating overall adequacy of risk prediction procedures with censored survival data. "
        "Statistics in Medicine 30:1105–1117."
    ),
    "Vickers and Elkin 2006": (
        "Vickers AJ, Elkin EB (2006). Decision curve analysis: a novel method for evaluating "
        "prediction models. Medical Decision Making 26:565–574."
    ),
    "White and Royston 2009": (
        "White IR, Royston P (2009). Imputing missing covariate values for the Cox model. "
        "Statistics in Medicine 28:1982–1998."
    ),
    "Wolbers et al. 2014": (
        "Wolbers M, Blanche P, Koller MT, Witteman JCM, Gerds TA (2014). Concordance for "
        "prognostic models with competing risks. Biostatistics 15:526–539."
    ),
    "Zou and Hastie 2005": (
        "Zou H, Hastie T (2005). Regularization and variable selection via the elastic net. "
        "Journal of the Royal Statistical Society B 67:301–320."
    ),
}


def list_references(text: str) -> list[str]:
    """Return the references that `text` cites, in alphabetical order."""
    return [reference for citation, reference in REFERENCES.items() if citation in text]
