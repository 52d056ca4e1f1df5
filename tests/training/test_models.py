"""Other people's models, unmodified and tiny: one step's loss and gradients through both doors."""

import copy

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from accelerated import compiled, images, loss_of, small  # noqa: E402
from clconv.torch import accelerate, optim  # noqa: E402
from networks_to_train import assert_same_state  # noqa: E402

_TRANSFORMER = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32, "num_hidden_layers": 2}


def classifier(name, **settings):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{name}Config")(num_labels=5, **settings)
    batch = {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.tensor([0, 3, 4, 1])}
    return getattr(transformers, f"{name}ForImageClassification")(config), lambda model: model(**batch).loss


def segformer():
    transformers = pytest.importorskip("transformers")
    config = transformers.SegformerConfig(
        num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[8, 16], patch_sizes=[7, 3], strides=[4, 2],
        num_attention_heads=[1, 2], mlp_ratios=[2, 2], decoder_hidden_size=16, num_labels=4, drop_path_rate=0.0,
        classifier_dropout_prob=0.0,
    )  # fmt: skip
    labels = torch.randint(4, (2, 32, 32)).masked_fill(torch.rand(2, 32, 32) < 0.1, 255)
    batch = {"pixel_values": torch.randn(2, 3, 32, 32), "labels": labels}
    return transformers.SegformerForSemanticSegmentation(config), lambda model: model(**batch).loss


def whisper():
    transformers = pytest.importorskip("transformers")
    config = transformers.WhisperConfig(
        vocab_size=50, num_mel_bins=8, d_model=16, encoder_layers=1, decoder_layers=1, encoder_attention_heads=2,
        decoder_attention_heads=2, encoder_ffn_dim=32, decoder_ffn_dim=32, max_source_positions=10,
        max_target_positions=12, pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=3,
    )  # fmt: skip
    batch = {
        "input_features": torch.randn(2, 8, 20),
        "labels": torch.tensor([[5, 9, 9, 2], [7, 2, -100, -100]]),
    }
    return transformers.WhisperForConditionalGeneration(config), lambda model: model(**batch).loss


def diffusion():
    module = pytest.importorskip("diffusers").UNet2DModel(
        8, block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4, attention_head_dim=8,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"), up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )  # fmt: skip
    x, noise, steps = torch.randn(2, 3, 8, 8), torch.randn(2, 3, 8, 8), torch.tensor([3, 17])
    return module, lambda model: nn.functional.mse_loss(model(x, steps).sample, noise)


def monai_unet(rank):
    monai = pytest.importorskip("monai")
    module = monai.networks.nets.UNet(rank, 1, 3, channels=(4, 8, 8), strides=(2, 2), num_res_units=rank - 2)
    x, labels = torch.randn(2, 1, *[8] * rank), torch.randint(3, (2, 1, *[8] * rank))
    loss = monai.losses.DiceCELoss(to_onehot_y=True, softmax=True)
    return module, lambda model: loss(model(x), labels)


MODELS = {
    "resnet": lambda: classifier("ResNet", embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]),
    "convnext": lambda: classifier(
        "ConvNext", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], layer_scale_init_value=0.5
    ),
    "vit": lambda: classifier("ViT", image_size=32, patch_size=8, **_TRANSFORMER),
    "segformer": segformer,
    "whisper": whisper,
    "diffusion": diffusion,
    "unet2d": lambda: monai_unet(2),
    "unet3d": lambda: monai_unet(3),
}  # fmt: skip
IN_CI = "vit", "whisper", "unet3d"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.thorough if name in IN_CI else pytest.mark.slow)
        for name in MODELS
    ],
)
@pytest.mark.parametrize("door", ["resident", "compile", pytest.param("accelerate", marks=pytest.mark.slow)])
def test_one_step_matches_pytorch(name, door, traffic):
    """PyTorch runs in float32 too, and a gradient that should be zero is rounding noise on either side."""
    original, loss_for = MODELS[name]()
    twin = copy.deepcopy(original)
    model = compiled(twin) if door == "compile" else accelerate(twin, resident=door == "resident")
    losses = [loss_for(each) for each in (original, model)]
    assert traffic["captures"]
    for loss in losses:
        loss.backward()
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=1e-4)
    largest = max(p.grad.abs().max() for p in original.parameters() if p.grad is not None)
    for (what, expected), found in zip(original.named_parameters(), twin.parameters(), strict=True):
        assert (found.grad is None) == (expected.grad is None), what
        if expected.grad is not None:
            allowance = 1e-4 * expected.grad.abs().max() + 1e-6 * largest
            assert (found.grad.cpu() - expected.grad).abs().max() <= allowance, what


@pytest.mark.thorough
def test_monais_tensors_keep_their_metadata():
    monai = pytest.importorskip("monai")
    x = monai.data.MetaTensor(images(), affine=2 * torch.eye(4), meta={"case": 7})
    for model in accelerate(small()), accelerate(small(), resident=True):
        y = model(x)
        assert isinstance(y, monai.data.MetaTensor)
        assert y.meta["case"] == 7
        assert torch.equal(y.affine, x.affine)
        (model(images()) * x + y).sum().backward()


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightnings_trainer(tmp_path, traffic):
    lightning = pytest.importorskip("lightning")

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = small()

        def forward(self, x):
            return self.network(x)

        def training_step(self, x):
            self.log("loss", loss := loss_of(self(x)))
            return loss

        def test_step(self, x):
            return self.network(x)

        def configure_optimizers(self):
            return optim.AdamW(self.parameters(), 0.01)

    original, batches = Task(), torch.utils.data.DataLoader(images(12), 4)
    model = accelerate(copy.deepcopy(original), resident=True)
    for each in original, model:
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=1, gradient_clip_val=1, logger=False, enable_progress_bar=False,
            enable_model_summary=False, default_root_dir=tmp_path,
        )  # fmt: skip
        trainer.fit(each, batches)
    assert traffic["captures"]
    assert_same_state(model, original, 1e-4)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    torch.testing.assert_close(
        Task.load_from_checkpoint(tmp_path / "last.ckpt").state_dict(), original.state_dict()
    )
    with pytest.warns(UserWarning, match="test_step never called self"):
        trainer.test(model, batches, verbose=False)
