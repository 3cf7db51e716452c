# yaml-language-server: $schema=config.schema.json
# The default experiments. docs/config.md describes every key.
seed: 1
output: results

sweeps:
  # Five families, fitted at every k up to the one that is exact.
  families:
    family: [dirichlet, uniform, planted, zipf, independent]
    rank: 2
    shapes: 8x6
    replicates: 3000
    k: {from: 0, to: 5}
  ties:
    family: diagonal
    mass: [0.4, 0.6, 0.8]
    shapes: 6x6
    k: {from: 0, to: 5}
  # Local optima grow more common with size and with roughness.
  shapes:
    family: dirichlet
    concentration: [0.5, 4]
    shapes: [12x10, 20x10]
    replicates: 400
    k: [1, 2, 3]
  # Tables that lie in E_rank, whose PMI rank is two higher.
  planted:
    family: planted
    rank: [1, 3, 4]
    shapes: 8x8
    replicates: 300
    k: [1, 2, 3, 4]
  # With few samples, the best k for recovering the distribution is not the largest.
  sampling:
    family: planted
    rank: 2
    shapes: 8x6
    samples: [1e4, 1e5, 1e6]
    replicates: 1000
    k: [1, 2, 3]
  # Correspondence analysis is close to the best fit only where the dependence is weak.
  spectral:
    family: planted
    rank: 6
    strength: [0.01, 0.03, 0.1, 0.3, 1, 2]
    shapes: 8x6
    replicates: 300
    k: [1, 2]
    solver: [gsl, correspondence, pmi_svd]
  # A fit's time grows with the table, and its distance from the truth with the number of parameters.
  sizes:
    family: planted
    rank: 3
    rows: [8, 16, 32, 64, 128, 256]
    samples: 1e7
    replicates: 8
    k: [2, 3]
  # Once the counts vary more than Poisson's do, the negative binomial comes nearer to the truth.
  dispersion:
    family: planted
    rank: 2
    shapes: 20x16
    samples: 1e5
    sample_dispersion: [0, 0.03, 0.1, 0.3]
    replicates: 16
    k: 2
    likelihood: [poisson, negative_binomial]
  # The paper's network, at the best of three learning rates, against the exact search.
  race:
    family: planted
    rank: 3
    shapes: 8x6
    samples: 1e4
    replicates: 64
    k: 2
    solver: [gsl, {adam: {learning_rate: [0.003, 0.03, 0.3], epochs: 100}}]

tables:
  caith: {example: caith, k: [0, 1, 2, 3]}
  hair_eye: {example: hair_eye, k: [0, 1, 2, 3]}
  mental_health: {example: mental_health, k: [0, 1, 2, 3]}
  occupational_status: {example: occupational_status, k: [0, 1, 2, 3]}

studies: [claims, bottleneck, certificate, depth, gaussian, landscape, neural_collapse, sample_complexity, weight_decay]
