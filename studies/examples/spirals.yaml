title: Width and activation on synthetic spirals
trainer: spirals:train
objective: accuracy
seeds: 5
recipe: {width: 16, activation: ReLU, lr: 0.01, epochs: 15}
grid:
  width: [16, 64]
  activation: [ReLU, Tanh]
