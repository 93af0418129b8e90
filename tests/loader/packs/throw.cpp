// For a pack that throws.
#include <stdexcept>

extern "C" void throw_exception() { throw std::runtime_error("bad weather"); }
