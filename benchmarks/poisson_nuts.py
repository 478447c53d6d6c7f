"""The paper's experiment, and its model against NumPyro's NUTS. Needs the benchmarks extra."""

import imageio.v3 as imageio
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from common import main, print_table, psnr, timed
from numpyro import distributions
from numpyro.infer import MCMC, NUTS, init_to_value
from poisson import best_anscombe_tv, best_gaussian, photographed
from skimage import transform
from skimage.metrics import structural_similarity

import napari_vbseg as vb

COUNTS = {"gain": 1, "offset": 0}


def model(counts):
    """The proper ICAR field on the root of the rate, flat in σ² and d."""
    free = distributions.ImproperUniform(distributions.constraints.positive, (), ())
    sigma2, d = numpyro.sample("sigma2", free), numpyro.sample("d", free)
    eta = numpyro.sample("eta", free.expand(counts.shape).to_event(2))
    rows, columns = (2 - 2 * jnp.cos(jnp.pi * jnp.arange(n) / n) for n in counts.shape)
    energy = jnp.sum(jnp.diff(eta, axis=0) ** 2) + jnp.sum(jnp.diff(eta, axis=1) ** 2)
    energy += d * jnp.sum((eta - np.sqrt(counts.mean())) ** 2)
    volume = jnp.sum(jnp.log((rows[:, None] + columns + d) / sigma2))
    numpyro.factor("field", (volume - energy / sigma2) / 2)
    numpyro.factor("counts", jnp.sum(2 * counts * jnp.log(eta) - eta**2))


def sampled_rates(counts, draws):
    start = init_to_value(values={"sigma2": 0.3, "d": 0.01, "eta": np.sqrt(counts + 0.5)})
    chain = MCMC(
        NUTS(model, init_strategy=start), num_warmup=1000, num_samples=draws, progress_bar=False
    )
    chain.run(jax.random.PRNGKey(0), counts)
    return np.asarray(chain.get_samples()["eta"], float) ** 2


def picture(data, name, side):
    image = imageio.imread(data / "classic-set12" / f"{name}.png").astype(float)
    return photographed(transform.resize(image, (side, side), anti_aliasing=True), 2, 25)


def moments(options):
    counts, _ = picture(options.data, "cameraman", 48)
    rates, rows = sampled_rates(counts, 12_000), []
    for integration in ("mode", "ccd", "grid"):
        result = vb.denoise_poisson(counts, prior="icar", integration=integration, **COUNTS)
        errors = (
            (result.image - rates.mean(0)) / rates.std(0),
            np.sqrt(result.variance) / rates.std(0) - 1,
        )
        rows.append((integration, *(np.sqrt(np.mean(error**2)) for error in errors)))
    print_table(["Integration", "Mean error, sd (RMS)", "Relative sd error (RMS)"], rows)


def experiment(options):
    methods = {
        "NUTS": lambda counts, _: sampled_rates(counts, 1000).mean(axis=0),
        "INLA, paper's prior": lambda counts, _: vb.denoise_poisson(counts, prior="icar").image,
        "INLA, default": lambda counts, _: vb.denoise_poisson(counts).image,
        "Gaussian, tuned": best_gaussian,
        "Anscombe + TV, tuned": best_anscombe_tv,
    }
    vb.denoise_poisson(picture(options.data, "boat", 32)[0])
    rows = []
    for name, side in (("cameraman", 64), ("boat", 64), ("cameraman", 256), ("boat", 256)):
        counts, truth = picture(options.data, name, side)
        for method, run in methods.items():
            if method != "NUTS" or side == 64:
                seconds, image = timed(run, counts, truth)
                similarity = structural_similarity(
                    image.astype(float), truth, data_range=np.ptp(truth)
                )
                rows.append((f"{name} {side}²", method, psnr(image, truth), similarity, seconds))
    print_table(["Picture", "Method", "PSNR, dB", "SSIM", "Seconds"], rows)


if __name__ == "__main__":
    main(__doc__, moments, experiment, need_data=[moments, experiment])
