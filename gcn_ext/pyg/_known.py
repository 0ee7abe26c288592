"""Digests of the code that each replacement skips, in the releases of PyG that pass our tests.

Those are 2.6.0 to 2.8.1. docs/development.md says how to add one.
"""

KNOWN = {
    "Linear": ["5e71eaf3319b"],
    "stand-ins": ["a596057302ab", "98c0f8d78f7e"],
    "product": ["1b55d1b18058", "6d7866144bd9"],
    "aggregate": ["2f6b1c73b38e"],
    "SumAggregation": ["6db68f512c46", "ca549aea7bb1"],
    "MeanAggregation": ["7dc7842a3e98", "019f9cca3aea"],
    "MaxAggregation": ["6e74d2480168", "c226df03295e"],
    "MinAggregation": ["70d994b96c3f", "00ae79dc35ca"],
    "VarAggregation": ["41bf9e3282e7", "e524b01a2df8"],
    "StdAggregation": ["21c92ea12aae", "162910c15f1e"],
    "SoftmaxAggregation": ["b6ebb39ca8c0", "b7092d77ea15", "daf42a6283cf"],
    "MultiAggregation": ["15d9ddb8c48e", "18d159a0bb65"],
    "FusedAggregation": ["f30f936448ed", "3ed48739b716"],
    "DegreeScalerAggregation": ["514ce44fe30e", "a6abaa056550"],
    "GCNConv": ["2f4feffc3157", "d1b0ea665aa3"],
    "SAGEConv": ["f9e889c45746", "47ce6a40a5a0"],
    "GINConv": ["3e61ceef67ed", "96de74474186"],
    "GINEConv": ["962b6daa27bf", "0b032bcec1f4"],
    "GATConv": ["93cfe615e1b1", "6b6ad1830a1f", "d8af6efb83df"],
    "GATv2Conv": ["127034256399", "9c7546b9ccc6", "97ecc3a24c7b"],
    "TransformerConv": ["7cb9b27e016f", "42dfc685f169", "0a188bf28a92"],
    "RGCNConv": ["8f7d940d3c99", "3be9d9990217"],
    "FastRGCNConv": ["e1a48813d0ab", "e2fad2274460"],
    "HGTConv": ["e1e0f966f9b8", "9071e2248772", "f9de049e051e"],
    "GENConv": ["d39e2175466d", "64b0ec5102e7"],
    "PNAConv": ["0b10811edc67", "9d0b46333949"],
    "HeteroLinear": ["7d6a6e5f78a7"],
    "HeteroDictLinear": ["e29f37b6cf4f"],
    "collation": ["6369e701c4db", "c9f71f275fdb"],
    "InMemoryDataset": ["ce482286b07b", "5640c3ad3e3e"],
    "GPSConv": ["6f390554a6b1", "5b365857987d", "9dafc8c21d4c"],
    "templates": ["249f1eebfb19"],
}
