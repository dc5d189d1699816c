"""What is trained: all weights, LoRA, bottleneck adapters or a prefix. Each folds into a model like any other."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.model.networks import TASK_HEAD, blank_network, network_with
from workbench.core.model.products import Linear, linear
from workbench.core.model.transformer import Transformer
from workbench.core.tuning.options import TuneOptions

LORA_SCALE = 2.0


def tuned_config(base: ModelConfig, options: TuneOptions, outputs: int | None) -> ModelConfig:
    config = replace(base, outputs=outputs)
    if options.method == "distill":
        layers = options.student_layers or base.layers // 2
        if not 0 < layers < base.layers or options.part != "all":
            raise WorkbenchError(
                f"A student trains all its weights, and has fewer layers than the teacher's {base.layers}."
            )
        return replace(config, layers=layers)
    if options.part == "adapters":
        if base.experts > 1:
            raise WorkbenchError("Adapters cannot be added to a mixture of experts. Use LoRA.")
        return replace(config, mlp_width=base.mlp_width + options.rank)
    return replace(config, prefix=base.prefix or options.rank) if options.part == "prefix" else config


def _student(weights: dict[str, Tensor], teachers: int, layers: int) -> dict[str, Tensor]:
    """It starts from evenly spaced layers of the teacher."""
    kept = {str(n * teachers // layers): str(n) for n in range(layers)}
    parts = {name: name.split(".", 2) for name in weights}
    return {
        name if part[0] != "blocks" else f"blocks.{kept[part[1]]}.{part[2]}": weights[name]
        for name, part in parts.items()
        if part[0] != "blocks" or part[1] in kept
    }


class Trainable:
    """`network` computes with the live `parameters`. The base's tensors are shared, and never written to."""

    def __init__(self, base: Transformer, config: ModelConfig, options: TuneOptions) -> None:
        self.config, self._part, self._rank = config, options.part, options.rank
        self._generator, self._device = torch.Generator().manual_seed(options.seed), base.device
        self.parameters: dict[str, Tensor] = {}
        weights = {name: x for name, x in base.state_dict().items() if not name.startswith(TASK_HEAD)}
        weights = _student(weights, base.config.layers, config.layers)
        inner = replace(config, mlp_width=base.config.mlp_width)
        for name, blank in blank_network(inner).state_dict().items():
            if name not in weights:
                std = {"markers": float(base.token_table.std()), "task_head.bias": 0}.get(name, 0.02)
                weights[name] = self._random(std, *blank.shape)
        own = [
            n
            for n in weights
            if self._part == "all" or n.startswith(TASK_HEAD) or (self._part == "prefix" and "prefix" in n)
        ]
        weights |= {name: weights[name].clone(memory_format=torch.contiguous_format) for name in own}
        self.network = network_with(inner, weights)
        self.parameters |= {name: self.network.get_parameter(name).requires_grad_() for name in own}
        self._linears = {
            n: m for n, m in self.network.named_modules() if isinstance(m, Linear) and n.startswith("blocks.")
        }
        for name, module in self._linears.items():
            if self._part == "lora" and not name.endswith("router"):
                self._add_lora(name, module)
            elif self._part == "adapters" and ".mlp." in name:
                self._add_neurons(name, module)

    def _random(self, std: float, *shape: int) -> Tensor:
        return (torch.randn(shape, generator=self._generator) * std).to(self._device)

    def new(self, name: str, std: float, *shape: int) -> Tensor:
        self.parameters[name] = self._random(std, *shape).requires_grad_()
        return self.parameters[name]

    def _add_lora(self, name: str, module: Linear) -> None:
        outputs, inputs = module.weight.shape
        down, up = (
            self.new(f"{name}.lora_A", inputs**-0.5, self._rank, inputs),
            self.new(f"{name}.lora_B", 0, outputs, self._rank),
        )

        def product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            rows = x.flatten(0, -2)
            plain = linear(rows, weight, bias)
            factors = (each.to(plain.dtype) for each in (rows @ down.T, up.T))  # autocast skips what is done in place
            return plain.addmm_(*factors, alpha=LORA_SCALE).unflatten(0, x.shape[:-1])

        module.product = product

    def _add_neurons(self, name: str, module: Linear) -> None:
        """A bottleneck beside the feed-forward layer (He et al. 2022) is exactly a few more of its neurons."""
        width = self.config.width
        if name.endswith("down"):
            values, rank = self.new(f"{name}.adapter", 0, width, self._rank), self._rank
            module.product = lambda x, weight, bias: linear(x[..., :-rank], weight, bias) + x[..., -rank:] @ values.T
        else:
            keys = self.new(f"{name}.adapter", width**-0.5, self._rank, width)
            module.product = lambda x, weight, bias: torch.cat([linear(x, weight, bias), x @ keys.T], dim=-1)

    @torch.no_grad()
    def merged(self) -> Transformer:
        """A copy that later steps leave alone."""
        live = self.parameters
        weights = {name: x.clone() if name in live else x for name, x in self.network.state_dict().items()}
        for name in self._linears:
            matrix, bias = f"{name}.weight", f"{name}.bias"
            if f"{name}.lora_A" in live:
                weights[matrix] = weights[matrix].addmm(
                    live[f"{name}.lora_B"], live[f"{name}.lora_A"], alpha=LORA_SCALE
                )
            elif f"{name}.adapter" in live:
                weights[matrix] = torch.cat([weights[matrix], live[f"{name}.adapter"]], dim=int(name.endswith("down")))
                if bias in weights and not name.endswith("down"):
                    weights[bias] = functional.pad(weights[bias], (0, self._rank))
        return network_with(self.config, weights)
