//! An operator's calls about files and the namespace as a whole.
