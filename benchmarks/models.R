# Single starts of gnm on each case of reference.csv. Prints a line a case: its name, the median seconds of a
# start, and the share of starts that reached the reference deviance. Arguments: the folder, and the starts.
suppressMessages(library(gnm))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name, ...) read.csv(file.path(arguments[1], name), check.names = FALSE, ...)
wide <- function(name) as.matrix(read(name, row.names = 1))
given <- function(value) !is.na(value) && value != ""

cells_of <- function(case) {
  if (given(case$layers)) {
    cells <- read(case$table)
    for (name in c("layer", "row", "column")) cells[[name]] <- factor(cells[[name]], unique(cells[[name]]))
    cells$stratum <- interaction(cells$layer, cells$row)
    return(cells[order(cells$stratum), ])
  }
  table <- wide(case$table)
  x <- c(row(table))
  y <- c(col(table))
  cells <- data.frame(count = c(table), row = factor(x), column = factor(y), stratum = factor(x))
  if (given(case$offset)) cells$log_exposure <- c(wide(case$offset))
  if (given(case$cell_covariates)) cells[[sub(".csv", "", case$cell_covariates)]] <- c(wide(case$cell_covariates))
  for (option in c("row_covariates", "row_features", "column_covariates")) {
    if (!given(case[[option]])) next
    values <- wide(case[[option]])
    side <- sub("_.*", "", option)
    for (name in colnames(values)) cells[[paste0(side, "_", name)]] <- values[if (side == "row") x else y, name]
  }
  cells <- cells[!(given(case$exclude) & x == y), ]
  cells[order(cells$stratum), ]
}

# gnm can eliminate the rows' intercepts. That is not always quicker, so the quicker way counts.
ways <- function(case, cells) {
  formula <- as.formula(case$r_model)
  without <- as.formula(sub("(layer:)?row \\+ ", "", case$r_model))
  list(
    function() gnm(formula, family = poisson, data = cells, verbose = FALSE, model = FALSE, x = FALSE),
    function() gnm(without, eliminate = stratum, family = poisson, data = cells, verbose = FALSE, model = FALSE, x = FALSE)
  )
}

timed <- function(way) {
  began <- Sys.time()
  fit <- tryCatch(suppressWarnings(way()), error = function(error) NULL)
  c(as.numeric(Sys.time() - began, units = "secs"), if (is.null(fit)) Inf else deviance(fit))
}

set.seed(1)
cases <- read("reference.csv")
for (way in ways(cases[5, ], cells_of(cases[5, ]))) timed(way)
for (i in seq_len(nrow(cases))) {
  case <- cases[i, ]
  runs <- lapply(ways(case, cells_of(case)), function(way) replicate(as.integer(arguments[2]), timed(way)))
  seconds <- sapply(runs, function(run) if (any(is.finite(run[2, ]))) median(run[1, is.finite(run[2, ])]) else Inf)
  reached <- mean(abs(runs[[which.min(seconds)]][2, ] / case$deviance - 1) < 1e-6)
  cat(case$case, min(seconds), reached, "\n")
}
