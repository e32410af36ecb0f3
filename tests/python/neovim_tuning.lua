-- Tunes train.py, whose last edit is not saved yet, and applies and undoes the result.

local function await(what, is_done)
  assert(vim.wait(280000, is_done, 20), "timed out: " .. what)
end

local function text(buffer)
  return table.concat(vim.api.nvim_buf_get_lines(buffer, 0, -1, false), "\n")
end

local function await_text(buffer, words)
  await(words, function()
    return text(buffer):find(words, 1, true) ~= nil
  end)
  return text(buffer)
end

local function on_disk()
  return table.concat(vim.fn.readfile("train.py"), "\n") .. "\n"
end

local seen = {}
vim.notify = function() end
vim.ui.input = function(options, on_typed)
  on_typed(options.default)
end
vim.opt.runtimepath:append(vim.env.PLUGIN)
require("hotfuse").setup({ cmd = { vim.env.HOTFUSE, "server" }, autotune = { budget = 20 } })
vim.cmd.edit("train.py")
local script = vim.api.nvim_get_current_buf()
await("the finding", function()
  return vim.diagnostic.get(script)[1] ~= nil
end)
vim.api.nvim_buf_set_lines(script, 0, 0, false, { "# Typed just now." })

vim.cmd("Hotfuse autotune")
seen.progress = await_text(0, "run 1: recording")
vim.cmd.normal("q")
await("the verdict", function()
  return vim.iter(vim.diagnostic.get(script)):any(function(diagnostic)
    return diagnostic.message:find("`tune` kept this fix", 1, true) ~= nil
  end)
end)
vim.cmd("Hotfuse result")
seen.result = await_text(0, "a apply")

vim.cmd.normal("a")
await_text(0, "u undo")
await_text(script, "lean(self")
seen.applied = on_disk()

vim.fn.search("^  train.py:")
vim.cmd.normal(vim.keycode("<CR>"))
seen.line = vim.api.nvim_get_current_line()

vim.cmd("Hotfuse undo")
await_text(script, "wasteful(self")
seen.undone = on_disk()
assert(not vim.bo[script].modified)
io.stdout:write(vim.json.encode(seen))
