-- Records net.py, verifies its fix, applies it, and records again, which asks for the command's secret.

local function await(what, is_done)
  assert(vim.wait(120000, is_done, 20), "timed out: " .. what)
end

local function diagnostic_with(words)
  return vim.iter(vim.diagnostic.get(0)):find(function(diagnostic)
    return diagnostic.message:find(words, 1, true)
  end)
end

vim.notify = function() end
vim.opt.runtimepath:append(vim.env.PLUGIN)
require("hotfuse").setup({ cmd = { vim.env.HOTFUSE, "server" } })
vim.cmd.edit("net.py")
await("the finding", function()
  return vim.diagnostic.get(0)[1] ~= nil
end)

vim.cmd("Hotfuse record python net.py 9 --token hunter2")
await("its cost", function()
  return diagnostic_with("per step") ~= nil
end)
vim.cmd("Hotfuse verify")
await("the verdict", function()
  return diagnostic_with("Verified") ~= nil
end)
local finding = diagnostic_with("Verified")

vim.api.nvim_buf_set_lines(0, finding.lnum, finding.lnum + 1, false, { "        return nn.functional.silu(h)" })
local offered
vim.ui.input = function(options, on_typed)
  offered = options.default
  on_typed((offered:gsub("<redacted>", "hunter2")))
end
vim.cmd("Hotfuse record")
await("the comparison", function()
  return vim.fn.getline(1):find("Before and after") ~= nil
end)
assert(offered == "python net.py 9 --token '<redacted>'", offered)
io.stdout:write(vim.json.encode({ verdict = finding.message, comparison = table.concat(vim.fn.getline(1, "$"), "\n") }))
