-- Lists what can be tuned in net.onnx, goes to a line, and optimises.

local function await(what, is_done)
  assert(vim.wait(120000, is_done, 20), "timed out: " .. what)
end

local function press(keys)
  vim.api.nvim_feedkeys(vim.keycode(keys), "x", false)
end

local told = ""
vim.notify = function(message)
  told = message
end
vim.opt.runtimepath:append(vim.env.PLUGIN)
require("hotfuse").setup({ cmd = { vim.env.HOTFUSE, "server" } })

vim.cmd("Hotfuse onnx net.py.onnx")
await("the error", function()
  return told:find("no such file") ~= nil
end)
vim.cmd("Hotfuse onnx net.onnx")
await("the list", function()
  return vim.bo.filetype == "hotfuse"
end)
assert(vim.fn.search("LayerNormalization", "w") > 0)
press("x<Tab>")
local seen = { list = table.concat(vim.api.nvim_buf_get_lines(0, 0, -1, false), "\n") }

press("<CR>")
seen.line = vim.fn.line(".")
local function noted_line()
  local note = vim.iter(vim.diagnostic.get(0)):find(function(diagnostic)
    return diagnostic.code == "fuse-layer-norm"
  end)
  return note and note.lnum + 1
end
await("the note", function()
  return noted_line() == seen.line
end)
vim.api.nvim_buf_set_lines(0, 0, 0, false, { "" })
await("the note to follow its line", function()
  return noted_line() == seen.line + 1
end)
vim.api.nvim_buf_set_lines(0, seen.line, seen.line + 1, false, { "        x = x + 1" })
await("the note to go with its line", function()
  return noted_line() == nil
end)

vim.cmd.wincmd("p")
press("a")
await("the result", function()
  return told:find("nodes") ~= nil
end)
seen.told = told
io.stdout:write(vim.json.encode(seen))
