"""The reducers: scikit-learn transformers that find the few directions on which a response depends."""

# Maps each reducer's `--method` name to its "module.Class", which is imported on first use.
REGISTRY = {
    "central": "central.CentralSubspace",
    "akire": "aggregate.AKIRE",
    "aime": "aggregate.AIME",
    "knnsir": "aggregate.KNNSIR",
    "sir": "inverse.SIR",
    "save": "inverse.SAVE",
    "phd": "inverse.PHD",
    "dr": "inverse.DirectionalRegression",
    "kir": "inverse.KIR",
    "cume": "inverse.CUME",
    "pir": "inverse.PIR",
    "contour": "inverse.ContourRegression",
    "mave": "forward.MAVE",
    "sliced": "forward.SlicedRegression",
}
REDUCER_CLASS_NAMES = {method_name: path.partition(".")[2] for method_name, path in REGISTRY.items()}
