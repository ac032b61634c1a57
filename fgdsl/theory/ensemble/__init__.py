"""A model in the large limit, as a multitype branching process.

`setting` fixes the params, `structure` reads the plates and families from the IR, and `process`
tabulates them, in numbers or in symbols. `update` runs the compiler's update on the tables.
"""
