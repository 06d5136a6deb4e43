"""The Ascend C front end: C++ is compiled with our headers, whose calls go to the same instructions as the DSL's."""
