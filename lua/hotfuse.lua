-- Plugin managers put a repository's root on the runtime path, and the plugin lives in editors/nvim.
local root = vim.fs.dirname(vim.fs.dirname(debug.getinfo(1, "S").source:sub(2)))
local plugin = vim.fs.joinpath(root, "editors", "nvim")
vim.opt.runtimepath:append(plugin)
return dofile(vim.fs.joinpath(plugin, "lua", "hotfuse", "init.lua"))
