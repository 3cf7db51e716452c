seed: 7
sweeps:
  rivals: {family: dirichlet, shapes: 4x3, samples: 500, replicates: 2, solver: [gsl, correspondence, own.py], shift: 1}
  terms: {family: planted, shapes: 5x5, cell_covariates: uniform, ridge: [0, 0.001]}
tables:
  eyes: {example: caith, k: 1, ridge: [0, 2]}
  jobs: {example: occupational_status, k: 1, exclude: diagonal, cell_covariates: distance}
studies:
  - lemma_3: {replicates: 2, k: 1}
