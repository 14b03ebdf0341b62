# What the recipes of Escandon, Rivas and Uribe share. An arm turns a stage on by giving it epochs.
extends: minbert.yaml
tasks:
  sst: {divergence: symmetric_kl}
  qqp: {divergence: mse}
  sts: {divergence: mse}
  nli: {dataset: nli, weight: 0}
# As smart-pytorch runs it: the symmetric KL is summed over the batch. The noise is the paper's.
# That it perturbs the pooled vector, and not the tokens, is our reading.
smart: {variant: library, perturb: pooled, reduction: sum, noise: 1e-6}
stages:
  # One epoch of SNLI + MultiNLI makes the paper's BERT-NLI. The loss is three-class cross-entropy.
  nli: {tasks: [nli], epochs: 0, optimizer: {lr: 2e-5}}
  # Whole passes, in the order QQP, STS, SST.
  full: {tasks: [qqp, sts, sst], schedule: sequential, epochs: 0}
  # A short task cycles through its batches in the same order, and is reshuffled each epoch.
  steps: {tasks: [sst, qqp, sts], schedule: combined, steps: 755, epochs: 0}
  # Single-task fine-tuning: one pass for each head, from the best weights so far.
  stft_sst: &stft {tasks: [sst], epochs: 0, freeze_encoder: true, start_from: best, smart: {weight: 20}}
  stft_qqp: {<<: *stft, tasks: [qqp]}
  stft_sts: {<<: *stft, tasks: [sts]}
