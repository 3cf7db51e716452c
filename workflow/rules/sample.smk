# Decide which tables each job samples or reads.
#
# The tables themselves are drawn from their seeds inside the job that fits them, which is quicker than reading
# them back from a disk and takes no space on it.


rule sample:
    output:
        [order.path for order in RUN.orders("solve", "compile")],
    log:
        f"{OUTPUT}/logs/sample.log",
    localrule: True
    run:
        RUN.write_orders(output, log)


rule order:
    output:
        f"{OUTPUT}/store/orders/{{order}}.json",
    log:
        f"{OUTPUT}/logs/order/{{order}}.log",
    wildcard_constraints:
        order="(?!solve|compile).+",
    localrule: True
    run:
        RUN.write_orders(output, log)
