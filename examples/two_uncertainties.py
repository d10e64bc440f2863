"""Draws two_uncertainties.png: the same total entropy can be all noise, or mostly ignorance."""

import torch
from matplotlib.figure import Figure

from nf_uncertainty.distributions import Mixture
from nf_uncertainty.members import Members

CASES = {
    "Sure\nmembers agree and are narrow": ([-0.05, 0.0, 0.05], 0.4),
    "Noise: more labels will not help\nmembers agree that y varies": ([-0.1, 0.0, 0.1], 1.17),
    "Ignorance: measure here\neach is sure, and they disagree": ([-2.4, 0.0, 2.4], 0.4),
}

y = torch.linspace(-4.5, 4.5, 400)
figure = Figure((10.5, 3.3), dpi=110, layout="constrained")
for axes, (title, (means, std)) in zip(
    figure.subplots(1, 3, sharey=True), CASES.items(), strict=True
):
    mixture = Mixture(Members(torch.tensor(means).view(3, 1, 1), torch.tensor(std)))
    each = mixture.members.log_prob(y.view(-1, 1, 1, 1)).exp()[..., 0]
    axes.fill_between(y, each.mean(1), color="0.8", label="mixture")
    axes.plot(y, each, linewidth=1.2, label=["member 1", "member 2", "member 3"])
    aleatoric, epistemic = mixture.aleatoric().item(), mixture.epistemic().item()
    split = f"aleatoric {aleatoric:.2f}, epistemic {epistemic:.2f} nats"
    axes.set(title=title, xlabel=f"y\n{split}", yticks=[])
    print(f"{title.splitlines()[0]}: {split}")
figure.axes[0].set_ylabel("density")
figure.axes[0].legend(frameon=False)
figure.savefig("two_uncertainties.png")
