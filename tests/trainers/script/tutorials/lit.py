"""A classifier of scikit-learn's digits, with Hydra and Lightning."""

import hydra
import lightning as L
import torch
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self, width, lr):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)
        )

    def training_step(self, batch, batch_idx):
        loss = cross_entropy(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_acc", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    L.seed_everything(cfg.seed)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    train, val = (
        TensorDataset(images[part].float() / 16, labels[part]) for part in (slice(1200), slice(1200, None))
    )
    trainer = L.Trainer(max_epochs=cfg.epochs, default_root_dir=cfg.out, log_every_n_steps=10)
    trainer.fit(
        Classifier(cfg.model.width, cfg.lr), DataLoader(train, 32, shuffle=True), DataLoader(val, 256)
    )


if __name__ == "__main__":
    main()
