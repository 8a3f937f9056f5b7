"""Take FuxiCTR's training steps from given weights on given batches, and print the losses.

Its wheel has the layers and the training step, but not its model zoo's DeepFM, so that is put together here.
"""

import json
import sys
from tempfile import TemporaryDirectory

import numpy as np
import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch.layers import FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel


class DeepFM(BaseModel):
    def __init__(self, features, dim, hidden, scratch, gpu=-1):
        super().__init__(features, gpu=gpu, embedding_regularizer=1e-5, verbose=0, model_root=scratch, metrics=[])
        self.embedding = FeatureEmbedding(features, dim)
        self.fm = FactorizationMachine(features)
        self.mlp = MLP_Block(features.num_fields * dim, hidden, output_dim=1)
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.reset_parameters()
        self._max_gradient_norm = 10.0

    def forward(self, inputs):
        x = self.get_inputs(inputs)
        vectors = self.embedding(x)
        return {"y_pred": self.output_activation(self.fm(x, vectors) + self.mlp(vectors.flatten(1)))}


def main(path):
    given = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    tables = {name[6:]: table for name, table in given.items() if name.startswith("table/")}
    dense = [tensor for name, tensor in given.items() if name.startswith("model.")]
    with TemporaryDirectory() as scratch:
        features = FeatureMap("criteo", scratch)
        features.features = {n: {"type": "categorical", "source": "", "vocab_size": len(t)} for n, t in tables.items()}
        features.labels, features.num_fields = ["label"], len(tables)
        model = DeepFM(features, given["table/C1"].shape[1] - 1, [len(bias) for bias in dense[1:-2:2]], scratch)
    with torch.no_grad():
        for name, table in tables.items():
            model.embedding.embedding_layer.embedding_layers[name].weight.copy_(table[:, :-1])
            model.fm.lr_layer.embedding_layer.embedding_layer.embedding_layers[name].weight.copy_(table[:, -1:])
        for parameter, value in zip(
            [model.fm.lr_layer.bias, *model.mlp.parameters()], [given["bias"], *dense], strict=True
        ):
            parameter.copy_(value)
    losses = []
    for step in range(sum(name.endswith("/label") for name in given)):
        penalty = model.regularization_loss().item()
        losses.append(model.train_step({n: given[f"{step}/{n}"] for n in ["label", *tables]}).item() - penalty)
    print(json.dumps(losses))


if __name__ == "__main__":
    main(*sys.argv[1:])
