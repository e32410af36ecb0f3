//! The one API of the command line and the language server.
