# Seconds per gnm fit of resampled tables: from its own random start, and from the fit to the table itself.
# Arguments: the table's file, the formula's terms beyond the main effects, and the number of tables.
suppressMessages(library(gnm))
arguments <- commandArgs(trailingOnly = TRUE)
cells <- as.data.frame(as.table(as.matrix(read.csv(arguments[1], row.names = 1, check.names = FALSE))))
names(cells) <- c("row", "col", "count")
formula <- as.formula(paste("count ~ col +", arguments[2]))
fit <- function(cells, ...) {
  suppressWarnings(gnm(formula, eliminate = row, family = poisson, data = cells, verbose = FALSE, ...))
}

set.seed(1)
fits <- Filter(Negate(is.null), lapply(1:3, function(start) fit(cells)))
best <- fits[[which.min(sapply(fits, deviance))]]
draws <- rmultinom(as.integer(arguments[3]), sum(cells$count), cells$count)
seconds <- function(...) {
  elapsed <- system.time(for (i in seq_len(ncol(draws))) fit(transform(cells, count = draws[, i]), ...))
  elapsed[["elapsed"]] / ncol(draws)
}
cat(deviance(best), seconds(), seconds(start = parameters(best)), "\n")
