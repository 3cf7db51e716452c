seed: 7
sweeps:
  rivals: {family: dirichlet, shapes: 8x6, samples: 500, sample_dispersion: [0, 0.1], replicates: 2, solver: [gsl, {adam: {epochs: 2}}]}
  terms: {family: planted, shapes: 5x5, samples: 1e4, cell_covariates: uniform, likelihood: [poisson, negative_binomial], dispersion: 0.01}
tables:
  eyes: {example: caith, k: 1, ridge: [null, 2]}
