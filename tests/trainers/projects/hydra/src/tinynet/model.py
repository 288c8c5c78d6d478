from torch import nn


class Net(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(128, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, 1))
